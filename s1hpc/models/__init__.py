"""What a model is without its weights: its files, size, chat template and thinking format."""
