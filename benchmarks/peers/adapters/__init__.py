"""One module for each peer, with `reconstruct(problem, epochs, progress, **settings)`.

They run in the peers' interpreter, so they must not import ptyrecon.
"""
