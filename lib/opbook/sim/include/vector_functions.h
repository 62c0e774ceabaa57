// Sources often include this. What the simulator has of it is in cuda_runtime.h.
