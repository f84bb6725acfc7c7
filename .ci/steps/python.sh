# The Python packages of the interop tests, and the checks of our own Python.
python3 -m venv "$INTEROP/python"
"$INTEROP/python/bin/pip" install --quiet --requirement tests/interop/python/requirements.txt
mapfile -t sources < <(git ls-files --cached --others --exclude-standard '*.py')
"$INTEROP/python/bin/ruff" check --no-cache "${sources[@]}"
"$INTEROP/python/bin/ruff" format --no-cache --check "${sources[@]}"
"$INTEROP/python/bin/mypy" --strict --ignore-missing-imports --cache-dir "$INTEROP/mypy" "${sources[@]}"
