"""GMFlow (Xu et al., CVPR 2022)."""
