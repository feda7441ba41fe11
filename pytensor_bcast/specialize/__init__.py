"""One compiled function, several graphs: a guard picks the variant that fits the inputs."""
