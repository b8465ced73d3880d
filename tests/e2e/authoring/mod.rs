//! From an empty folder to a running controller, in each language.
