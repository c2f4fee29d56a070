"""Running stages under Ray Tune, and under Ray Train if they have several workers."""
