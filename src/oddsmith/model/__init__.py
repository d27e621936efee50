"""From a request and its data to a model, its encoded rows and their likelihood."""
