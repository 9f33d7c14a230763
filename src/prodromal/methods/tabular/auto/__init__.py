"""The default method: an ensemble of linear discriminants with auxiliary-domain transfer."""
