"""All that knows an older format, and turns it into the objects of the newest."""
