# Microsoft's SCITT client. Its pinned dependencies need a virtual environment of their own.
python3 -m venv "$INTEROP/pyscitt"
"$INTEROP/pyscitt/bin/python" -m pip install --quiet pyscitt==0.15.0
