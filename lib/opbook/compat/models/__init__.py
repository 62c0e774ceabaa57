"""The package `models` of gpleiss/efficient_densenet_pytorch."""
