# esc train --recipe best
description: The most accurate from scratch, in about 20 minutes a fold on 2 cores.
extends: quick
