"""Which pixels and frames to believe."""
