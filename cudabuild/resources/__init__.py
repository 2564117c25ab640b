"""What each kernel costs: the model, its parsers and its storage."""
