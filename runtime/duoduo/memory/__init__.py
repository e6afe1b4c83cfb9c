"""What duoduo knows: gradients, the board and its dossiers, the gate that guards them, and recall."""
