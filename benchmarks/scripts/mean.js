map = function (key, line, context) {
  const fields = line.split("\t");
  context.write(fields[1], parseInt(fields[2]));
};

reduce = function (film, ratings, context) {
  let total = 0, count = 0;
  for (const rating of ratings) {
    total += rating;
    count++;
  }
  context.write(film, total / count);
};
