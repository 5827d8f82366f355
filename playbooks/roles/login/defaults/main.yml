# A folder on this computer, in which a file appears under each node's name once it may be logged in
# to. Without one, all nodes must answer from the start.
login_gates: ""
