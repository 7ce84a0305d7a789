"""PointNet++ on ms_ops: ``python examples/pointnet2/train.py``."""
