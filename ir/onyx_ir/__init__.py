"""The Onyx IR: an immutable graph whose execution properties are set by passes."""
