"""The Dask cluster: our private one, or the user's. Nothing else imports `distributed`."""
