"""Training a captioner whose LSTM reads detected concepts, as the `general` bundle's does."""
