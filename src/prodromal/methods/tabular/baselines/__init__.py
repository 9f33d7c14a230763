"""The baseline methods against which transfer learning is compared."""
