"""How a graph reaches a backend, and all that we know of AOTAutograd, Inductor and CUDA graphs."""
