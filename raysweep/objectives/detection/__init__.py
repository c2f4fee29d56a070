"""Transfer to COCO. Using these objectives needs the `coco` extra."""

from raysweep.objectives.detection import retinanet, solo

__all__ = ["retinanet", "solo"]
