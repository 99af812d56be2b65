class Shelf:
    def __init__(self, key, signature, options):
        pass

    def find(self, values):
        return None

    def keep(self, direct, assumed):
        pass
