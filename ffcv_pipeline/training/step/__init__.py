"""One optimisation step: gradients, optimisers, CUDA graphs and the weights' moving average."""
