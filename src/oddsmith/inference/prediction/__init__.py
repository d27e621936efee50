"""What a model says of rows: predictions, average effects, doses and simulations."""
