"""The ablations of both papers, on coloured MNIST."""
