"""The FlowNet family (Dosovitskiy et al., ICCV 2015)."""
