"""Word count, as mrjob's users write it."""

import re

from mrjob.job import MRJob

WORD = re.compile("[a-zA-Z]+")


class MRWordCount(MRJob):
    def mapper(self, _, line):
        for word in WORD.findall(line):
            yield word.lower(), 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)


if __name__ == "__main__":
    MRWordCount.run()
