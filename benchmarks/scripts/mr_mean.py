from mrjob.job import MRJob


class MeanRating(MRJob):
    def mapper(self, _, line):
        _user, film, rating, _time, _device = line.split("\t")
        yield film, int(rating)

    def reducer(self, film, ratings):
        ratings = list(ratings)
        yield film, sum(ratings) / len(ratings)
