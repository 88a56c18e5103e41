"""Every feature through each way in, on a small and a large table, beside a peer.

The tables and statements here are for finding gaps. Never tune the engine to them.
"""
