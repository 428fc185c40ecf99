# For an instruct model with no thinking markers: its ordinary reply is the thinking, and a boxed answer is forced after it.
open: ""
close: ""
cue: 'The final answer is $\boxed{'
