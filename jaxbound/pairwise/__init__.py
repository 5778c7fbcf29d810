"""The one tiled all-pairs reduction and its sharding. Internal: its names may change.

`layout` deals rows into tiles on devices, `ring` visits each pair of tiles once, `distances`
measures one pair of tiles, and `kernel_sums` and `neighbours` are the reductions.
"""
