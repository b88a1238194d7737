"""What made noise, when and how loud, over many files: totals, a page and a workbook."""
