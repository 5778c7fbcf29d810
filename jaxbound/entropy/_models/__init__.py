"""Density models. Each is fitted to the leading rows and gives the log density of every row.

All are normalized, so that the mean surprise of rows they have not seen lies above the entropy.
They choose their shapes from the data, and work in float64 on the host. Only the networks of
`autoregressive` run on a device, in programs whose shapes do not depend on the data.
"""
