from mrjob.job import MRJob


class Switches(MRJob):
    def mapper(self, _, line):
        user, _film, rating, time, device = line.split("\t")
        if int(rating) > 2:
            yield int(user) % 5000, (int(time), device)

    def reducer(self, cohort, visits):
        count, last = 0, None
        for _, device in sorted(visits):
            count += device != last
            last = device
        yield cohort, count
