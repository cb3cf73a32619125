"""FlowFormer (Huang et al., ECCV 2022): transformers encode the frames and their cost volume."""
