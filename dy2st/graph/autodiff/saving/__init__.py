"""What the forward pass keeps for the backward one, and in what form."""
