"""The names that plug-ins are written against, by kind. They stay the same when our own modules move."""
