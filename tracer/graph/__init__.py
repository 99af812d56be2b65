"""Records tensor operations as an fx graph, and predicts their results without running them."""
