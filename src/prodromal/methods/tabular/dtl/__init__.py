"""Domain transfer learning (Cheng et al. 2015): DTSS, DTSVM and the search. `..dtfs` has DTFS."""
