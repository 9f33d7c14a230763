"""The methods that learn to predict."""
