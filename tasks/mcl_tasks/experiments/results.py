from mcl.results import figure as figure
