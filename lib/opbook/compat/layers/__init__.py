"""The layers of LandmarkConv (Huang, Lian, Luo and Gao, CVPR 2021)."""
