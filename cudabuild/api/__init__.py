"""What `import cudabuild` offers beside the integrations."""
