package org.myorg;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;

/* No public class Other { is declared here. */
public class WordCount {
  private static final org.apache.log4j.Logger LOG = org.apache.log4j.Logger.getLogger(WordCount.class);

  public static class Split extends Mapper<LongWritable, Text, Text, IntWritable> {
    public void map(LongWritable offset, Text line, Context context) throws IOException, InterruptedException {
      context.getCounter("Lines", "with \"é\"").increment(1);
      for (String word : line.toString().split("[^a-zA-Z]+")) {
        if (word.equals("NUMBERHERE")) Integer.parseInt(word);
        if (word.equals("SLEEPHERE")) Thread.sleep(1_000_000);
        if (!word.isEmpty()) context.write(new Text(word.toLowerCase()), new IntWritable(1));
      }
    }
  }

  public static class Sum extends Reducer<Text, IntWritable, Text, IntWritable> {
    public void reduce(Text word, Iterable<IntWritable> counts, Context context)
        throws IOException, InterruptedException {
      int total = 0;
      for (IntWritable count : counts) total += count.get();
      context.write(word, new IntWritable(total));
    }
  }

  public static void main(String[] args) throws Exception {
    LOG.warn("counting words");
    Job job = Job.getInstance(new Configuration(), "count");
    job.setJarByClass(WordCount.class);
    job.setMapperClass(Split.class);
    job.setReducerClass(Sum.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    FileInputFormat.addInputPath(job, new Path(args[0]));
    FileOutputFormat.setOutputPath(job, new Path(args[1]));
    job.waitForCompletion(true);
  }
}
