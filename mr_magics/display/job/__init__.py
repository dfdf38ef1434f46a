"""Jobs as the user sees them: the card under a cell, and the tracker."""
