"""An all-atom 3D model, fitted to the predicted distances."""
