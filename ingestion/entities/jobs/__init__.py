"""Job steps."""
