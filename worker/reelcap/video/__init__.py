"""From a URI to the few small frames that the ConvNet needs to see."""
