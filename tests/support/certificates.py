import ssl

import trustme


class Authority:
    """A made-up CA, with its files in `folder`."""

    def __init__(self, folder, name="ca"):
        self._ca, self._folder = trustme.CA(), folder
        self.file = folder / f"{name}.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name="server"):
        files = {
            "cert_file": self._folder / f"{name}.pem",
            "key_file": self._folder / f"{name}.key",
        }
        issued = self._ca.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(files["cert_file"])
        issued.private_key_pem.write_to_path(files["key_file"])
        return files

    def client(self, cert_file=None, key_file=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file)
        return context
