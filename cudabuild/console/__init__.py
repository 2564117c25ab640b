"""What a command or a build prints: messages, the report and the verdict."""
