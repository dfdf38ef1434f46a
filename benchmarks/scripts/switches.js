map = function (key, line, context) {
  const [user, , rating, time, device] = line.split("\t");
  if (Number(rating) > 2) context.write(Number(user) % 5000, [Number(time), device]);
};

reduce = function (cohort, visits, context) {
  const sorted = Array.from(visits).sort((a, b) => a[0] - b[0] || (a[1] < b[1] ? -1 : +(a[1] > b[1])));
  context.write(cohort, sorted.filter((visit, i) => i === 0 || visit[1] !== sorted[i - 1][1]).length);
};
